"""Certificates made for one run: a folder a party, signed by an authority whose key is never stored."""

import datetime
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import NameOID

from splitrange.errors import InputError
from splitrange_services.parties import Role, role_of

_AUTHORITY = "splitrange authority"
_LIFETIME = datetime.timedelta(days=365)
_CLOCK_SKEW = datetime.timedelta(hours=1)
AUTHORITY_VOLUME = "authority"
FILES = ("ca.pem", "cert.pem", "key.pem")


@dataclass(frozen=True, repr=False)
class Credentials:
    authority: bytes
    certificate: bytes
    key: bytes

    @classmethod
    def load(cls, folder: Path, role: Role) -> Self:
        authority, certificate, key = (folder / name for name in FILES)
        try:
            # gRPC would report a bad file only as a port that it cannot bind.
            ssl.create_default_context(cafile=authority).load_cert_chain(certificate, key)
            credentials = cls(authority.read_bytes(), certificate.read_bytes(), key.read_bytes())
        except OSError as error:
            raise InputError(
                f"{folder} does not hold a party's {', '.join(FILES)} ({error.strerror}); "
                "`splitrange certificates` makes a folder for each party"
            ) from error
        if role_of(credentials.name) is not role:
            raise InputError(f"{folder} holds the certificate of {credentials.name}; give the folder of a {role}")
        return credentials

    @property
    def name(self) -> str:
        subject = x509.load_pem_x509_certificate(self.certificate).subject
        return "".join(str(part.value) for part in subject.get_attributes_for_oid(NameOID.COMMON_NAME))

    def files(self) -> dict[str, bytes]:
        return dict(zip(FILES, (self.authority, self.certificate, self.key), strict=True))

    def save(self, folder: Path, mode: int = 0o600) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, content in self.files().items():
            (folder / name).touch(mode)
            (folder / name).write_bytes(content)


def kept_authority(folder: Path) -> ec.EllipticCurvePrivateKey:
    """Its key, which is made the first time. Certificates that it signs at different times trust each other."""
    if not (file := folder / "key.pem").exists():
        (partial := file.with_suffix(".partial")).touch(0o600)
        key = ec.generate_private_key(ec.SECP256R1())
        partial.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        partial.replace(file)
    kept = load_pem_private_key(file.read_bytes(), None)
    assert isinstance(kept, ec.EllipticCurvePrivateKey)
    return kept


def issue_credentials(
    names: Iterable[str], authority_key: ec.EllipticCurvePrivateKey | None = None
) -> dict[str, Credentials]:
    authority_key = authority_key or ec.generate_private_key(ec.SECP256R1())
    authority = _certificate(_AUTHORITY, authority_key, authority_key)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in names}
    return {
        name: Credentials(
            authority,
            _certificate(name, key, authority_key),
            key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        )
        for name, key in keys.items()
    }


def _certificate(name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey) -> bytes:
    now = datetime.datetime.now(datetime.UTC)
    is_authority = key is signer
    builder = x509.CertificateBuilder(
        issuer_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, _AUTHORITY)]),
        subject_name=x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _CLOCK_SKEW,
        not_valid_after=now + _LIFETIME,
    ).add_extension(x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None), critical=True)
    if not is_authority:
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)
