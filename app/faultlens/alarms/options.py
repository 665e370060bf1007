"""The bodies of the alarm and webhook routes. The descriptions are the API's documentation."""

from typing import Literal, Self

from pydantic import Field, HttpUrl, model_validator

from faultlens.diagnosis.labels import faults_of
from faultlens.options import Name, Options

AlarmState = Literal["open", "acknowledged", "resolved"]


class Acknowledgement(Options):
    note: str | None = Field(None, max_length=10_000)


class Resolution(Acknowledgement):
    cause: str | None = Field(None, max_length=1024, description="The true cause, as a label. Null if none was found.")
    false_alarm: bool = Field(False, description="Nothing was wrong. The cause `normal` says the same.")
    correction: bool = Field(False, description="Replace an earlier resolution.")

    @model_validator(mode="after")
    def _says_what_happened(self) -> Self:
        if not self.false_alarm and "cause" not in self.model_fields_set:
            raise ValueError('give the "cause" (null if none was found), or "false_alarm": true')
        try:
            if self.cause is not None:
                faults_of(self.cause)
        except ValueError as complaint:
            raise ValueError(f"the cause {complaint}") from None
        return self


class WebhookSettings(Options):
    url: HttpUrl
    stream: Name | None = Field(None, description="Only this stream's alarms. Default: all.")
    secret: str | None = Field(
        None,
        pattern=r"^whsec_([A-Za-z0-9+/]{4}){8,21}([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$",
        description="`whsec_` and 24 to 64 bytes in base64. Default: the present one, or else a new one.",
    )
