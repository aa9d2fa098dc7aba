"""The optional language model, at any OpenAI-compatible endpoint."""

import json
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel

from contextmode.memory.errors import ModelError, RefusedError
from contextmode.memory.thinking import final_answer
from contextmode.memory.validation import clean_text

if TYPE_CHECKING:
    from openai import OpenAI

Shape = TypeVar("Shape", bound=BaseModel)

_TEMPERATURE = 0.2
# What endpoints answer to a text that is too long or filtered, but also when out of credit.
_REFUSALS = (400, 403, 413, 422, 451)
_NO_COMPLETION = "the model's endpoint sent no chat completion"
_TRIVIAL = {"role": "user", "content": "Hello."}


class ChatModel:
    def __init__(self, url: str, model: str, key: str | None, timeout_seconds: float) -> None:
        self._url = url
        self._model = model
        self._key = key
        self._timeout_seconds = timeout_seconds
        self._options: dict[str, Any] = {"temperature": _TEMPERATURE}

    def complete(self, messages: list[Any]) -> str:
        """The final answer, whole and without thinking, or a `ModelError`."""
        choice = self._choice(messages)
        try:
            text = final_answer(choice.message.content)
        except (AttributeError, TypeError):
            raise ModelError(_NO_COMPLETION) from None
        if not text or choice.finish_reason == "length":
            raise ModelError("the model's reply is empty or unfinished")
        return clean_text(text)

    def complete_task(self, instructions: str, messages: list[Any]) -> str:
        """Like `complete`, but a `RefusedError` means that the messages are at fault.

        An endpoint that refuses the instructions even with a trivial message raises `ModelError`.
        """
        system = {"role": "system", "content": instructions}
        with suppress(RefusedError):
            return self.complete([system, *messages])
        try:
            self._choice([system, _TRIVIAL])
        except RefusedError as error:
            raise ModelError(f"{error}, even to a trivial request") from None
        # The endpoint may have recovered only now, so the first refusal proves nothing.
        return self.complete([system, *messages])

    def complete_json(self, instructions: str, data: str, shape: type[Shape]) -> Shape:
        """A reply of that shape. Models like to put a fence or a sentence around their JSON."""
        text = self.complete_task(instructions, [{"role": "user", "content": data}])
        try:
            return shape.model_validate(json.loads(text[text.index("{") : text.rindex("}") + 1]))
        except (ValueError, RecursionError):
            raise ModelError("the model's reply is not the JSON that was asked for") from None

    def _choice(self, messages: list[Any]) -> Any:
        import openai

        try:
            reply = self._request(messages)
        except openai.APIStatusError as error:  # its body may quote the prompt, so it is not kept
            kind = RefusedError if error.status_code in _REFUSALS else ModelError
            raise kind(f"the model's endpoint answered {error.status_code}") from None
        except (openai.OpenAIError, ValueError) as error:
            raise ModelError(f"the model's endpoint failed: {type(error).__name__}") from None
        try:
            choice = reply.choices[0]
            filtered = choice.finish_reason == "content_filter" or choice.message.refusal
        except (AttributeError, LookupError, TypeError):
            raise ModelError(_NO_COMPLETION) from None
        if filtered:
            raise RefusedError("the model's endpoint withheld its reply")
        return choice

    def _request(self, messages: list[Any]) -> Any:
        import openai

        create, options = self._client.chat.completions.create, self._options
        try:
            return create(model=self._model, messages=messages, **options)
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            if not options or "temperature" not in str(error):
                raise
        self._options = {}  # reasoning models refuse any temperature
        return create(model=self._model, messages=messages)

    @cached_property
    def _client(self) -> "OpenAI":
        from openai import Omit, OpenAI

        # All spelt out, or the client would send the application's own OPENAI_* values here.
        unset: dict[str, Any] = {"OpenAI-Organization": Omit(), "OpenAI-Project": Omit()}
        return OpenAI(
            base_url=self._url,
            api_key=self._key or "none",
            default_headers=unset,
            timeout=self._timeout_seconds,
            max_retries=0,  # a failed job is retried, at growing intervals
        )
