"""Settings, from `FAULTLENS_*` environment variables."""

from pathlib import Path

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="FAULTLENS_", env_ignore_empty=True)

    data_dir: Path = Path("models")
    database_url: SecretStr | None = None
    api_key: SecretStr | None = None
    workers: int = Field(1, ge=1)

    @property
    def url(self) -> str:
        if self.database_url:
            return self.database_url.get_secret_value()
        return f"sqlite:///{self.data_dir.resolve() / 'faultlens.db'}"

    @property
    def key(self) -> str | None:
        return (self.api_key.get_secret_value().strip() or None) if self.api_key else None
