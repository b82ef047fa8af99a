"""The secret that turns subjects into folder names."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field
from typing import Self

from lggs_core.errors import LggsError
from prior_store.identity import Identity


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
        return self._digest(subject)

    def hashed(self, identity: Identity, subject: str) -> Identity:
        """The subject goes in too, or the two hashes of a sex would sort all subjects into two groups."""
        known = {name: value for name, value in vars(identity).items() if value}
        return Identity(**{name: self._digest(f"{subject}\0{value}") for name, value in known.items()})

    def _digest(self, text: str) -> str:
        return hmac.new(self.secret, text.encode(errors="surrogatepass"), "sha256").hexdigest()[:32]
