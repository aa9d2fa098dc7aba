"""`engine.archive`, on a server."""

import httpx

from contextmode.archive.archive import Archive, Imported
from contextmode.client.calls import Remote, decoded, like, segment
from contextmode.errors import StoreError, UnavailableError
from contextmode.memory.archive.files import File, opened_to_read, opened_to_write


class RemoteArchive(Remote):
    reindex = like(Archive.reindex, "POST", "/reindex")

    def export(self, file: File, *, user: str | None = None, overwrite: bool = False) -> None:
        path = self._path + ("" if user is None else "/users" + segment("user", user)) + "/export"
        http = self._connection.http
        if http.is_closed:
            raise StoreError("the client is closed")
        try:
            with opened_to_write(file, overwrite) as out, http.stream("GET", path) as response:
                if response.is_success:
                    out.writelines(response.iter_bytes())
                else:  # asked again the usual way, which knows the library's errors
                    out.write(self._connection.send("GET", path).content)
        except httpx.HTTPError as error:
            raise UnavailableError(f"no whole answer from {http.base_url}: {error!r}") from error

    def load(self, file: File) -> Imported:
        with opened_to_read(file) as opened:
            opened.seek(0)
            response = self._connection.send("POST", self._path + "/import", content=opened)
        return decoded(Imported, response.json())
