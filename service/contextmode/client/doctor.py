"""`engine.doctor`, on a server."""

from contextmode.client.calls import Remote, like
from contextmode.doctor.doctor import Doctor


class RemoteDoctor(Remote):
    check = like(Doctor.check, "POST", "/doctor")
