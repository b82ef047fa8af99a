"""The secret that turns subjects into folder names."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field
from typing import Self

from lggs_core.errors import LggsError


@dataclass(frozen=True)
class Key:
    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)

    @classmethod
    def decode(cls, content: bytes) -> Self:
        """A damaged key would silently hide every exam, so the file carries a check."""
        try:
            secret, check = content.decode().split()
            key = cls(bytes.fromhex(secret))
            if key.id == check:
                return key
        except ValueError:
            pass
        raise LggsError("the prior store's key is damaged: restore the file 'key' from a backup")

    def encode(self) -> bytes:
        return f"{self.secret.hex()}\n{self.id}\n".encode()

    @property
    def id(self) -> str:
        return hashlib.sha256(self.secret).hexdigest()[:16]

    def owner(self, subject: str) -> str:
        return hmac.new(self.secret, subject.encode(errors="surrogatepass"), "sha256").hexdigest()[:32]
