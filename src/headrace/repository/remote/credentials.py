"""Turns Triton's ways of giving credentials into obstore's settings.

obstore reads the providers' other variables itself, and with no credentials at all it asks for the
machine's own identity.
"""

import configparser
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headrace.core.errors import OperatorError, quoted
from headrace.core.settings_file import read_json_object, read_text
from headrace.repository.remote.address import Address

FILE_VARIABLE = "TRITON_CLOUD_CREDENTIAL_PATH"

_FAMILIES = {"s3": "AWS_", "gs": "GOOGLE_", "as": "AZURE_"}
_GIVES_ACCESS = re.compile(
    r"AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|TOKEN|WEB_IDENTITY_\w+|CONTAINER_\w+)"
    r"|GOOGLE_(APPLICATION_CREDENTIALS|SERVICE_ACCOUNT\w*|BEARER_TOKEN)"
    r"|AZURE_(STORAGE_\w*(KEY|TOKEN|SECRET|STRING)|CLIENT_SECRET|FEDERATED_TOKEN_FILE)"
)
# The fields of the credential file, and the variables that they stand for.
_FIELDS = {
    "s3": {
        "key_id": "AWS_ACCESS_KEY_ID",
        "secret_key": "AWS_SECRET_ACCESS_KEY",
        "session_token": "AWS_SESSION_TOKEN",
        "region": "AWS_REGION",
        "profile": "AWS_PROFILE",
        "use_virtual_addressing": "S3_USE_VIRTUAL_ADDRESSING",
    },
    "gs": {"path": "GOOGLE_APPLICATION_CREDENTIALS"},
    "as": {
        "account_str": "AZURE_STORAGE_ACCOUNT",
        "account_key": "AZURE_STORAGE_KEY",
        "auth_type": "AZURE_STORAGE_AUTH_TYPE",
        "client_id": "AZURE_STORAGE_CLIENT_ID",
    },
}
_REPLACED_BY_FILE = {
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE"),
    *_FIELDS["as"].values(),
}


@dataclass(frozen=True)
class Access:
    config: dict[str, Any] = field(repr=False)
    keys: dict[str, Any] | None = field(default=None, repr=False)
    """S3's. Apart from `config`, in which they would be mixed with those of the variables."""


def access_to(address: Address, variables: Mapping[str, str]) -> Access:
    given = {name: value for name, value in variables.items() if value}
    if FILE_VARIABLE in given:
        fields = _FIELDS[address.provider]
        entry = _entry_for(address, Path(given[FILE_VARIABLE]))
        given = {name: given[name] for name in given.keys() - _REPLACED_BY_FILE}
        given |= {fields[key]: value for key, value in entry.items() if key in fields and value}
    access = {"s3": _s3, "gs": _google, "as": _azure}[address.provider](address, given)
    return Access({key: value for key, value in access.config.items() if value}, access.keys)


def _has_access(address: Address, variables: Iterable[str]) -> bool:
    family = _FAMILIES[address.provider]
    return any(name.startswith(family) and _GIVES_ACCESS.fullmatch(name) for name in variables)


def _entry_for(address: Address, path: Path) -> dict[str, str]:
    try:
        entries = read_json_object(path).get(address.provider, {})
    except OperatorError as error:
        # What follows would quote the file.
        raise OperatorError(re.sub(r"(?<=not valid JSON).*", "", str(error))) from None
    names = entries if isinstance(entries, dict) else ()
    name = max(filter(f"{address.url}/".startswith, names), key=len, default=None)
    if name is None:
        raise OperatorError(
            f'{path} has no credentials for {address.url}: add them under "{address.provider}"'
        )
    entry = {"path": entries[name]} if address.provider == "gs" else entries[name]
    if not (isinstance(entry, dict) and all(isinstance(v, str | bool) for v in entry.values())):
        expected = "a file's path" if address.provider == "gs" else "an object of strings"
        raise OperatorError(f"{path}: the entry {quoted(name)} must be {expected}")
    return {key: str(v).lower() if isinstance(v, bool) else v for key, v in entry.items()}


def _s3(address: Address, given: Mapping[str, str]) -> Access:
    has_keys = "AWS_ACCESS_KEY_ID" in given or "AWS_SECRET_ACCESS_KEY" in given
    profile = _aws_profile(given)
    source = {name.lower(): value for name, value in given.items()} if has_keys else profile
    key_id, secret = source.get("aws_access_key_id"), source.get("aws_secret_access_key")
    if bool(key_id) != bool(secret):
        raise OperatorError(f"{address.url} needs both an access key's id and its secret")
    if "AWS_PROFILE" in given and not key_id:
        raise OperatorError(
            f"the AWS profile {quoted(given['AWS_PROFILE'])} has no keys: "
            "put them in variables, as `aws configure export-credentials --format env` does"
        )
    keys = {
        "access_key_id": key_id,
        "secret_access_key": secret,
        "token": source.get("aws_session_token"),
        "expires_at": None,
    }
    endpoint = (
        address.endpoint
        or given.get("AWS_ENDPOINT_URL_S3")
        or given.get("AWS_ENDPOINT_URL")
        or given.get("AWS_ENDPOINT")
        or profile.get("endpoint_url", "")
    )
    is_virtual = given.get("S3_USE_VIRTUAL_ADDRESSING") == "true"
    # obstore would ask the metadata service in spite of this variable.
    is_anonymous = given.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true" and not (
        key_id or _has_access(address, given)
    )
    if is_virtual:
        endpoint = endpoint.replace("://", f"://{address.bucket}.", 1)
    config = {
        # The setting that no variable overrides.
        "aws_endpoint_url_s3": endpoint,
        "virtual_hosted_style_request": is_virtual,
        "region": given.get("AWS_REGION")
        or given.get("AWS_DEFAULT_REGION")
        or profile.get("region"),
        "skip_signature": is_anonymous,
    }
    return Access(config, keys if key_id else None)


def _aws_profile(given: Mapping[str, str]) -> dict[str, str]:
    """What `aws configure` has written."""
    name, folder = given.get("AWS_PROFILE", "default"), Path(given.get("HOME", "/"), ".aws")
    profile: dict[str, str] = {}
    for path in (
        Path(given.get("AWS_CONFIG_FILE", folder / "config")),
        Path(given.get("AWS_SHARED_CREDENTIALS_FILE", folder / "credentials")),
    ):
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read_string(read_text(path) if os.access(path, os.R_OK) else "")
        except configparser.Error:
            raise OperatorError(f"{path}: expected [PROFILE], then lines of NAME = VALUE") from None
        for section in filter(parser.has_section, (name, f"profile {name}")):
            profile |= parser[section]
    return profile


def _google(_: Address, given: Mapping[str, str]) -> Access:
    file, endpoint = given.get("GOOGLE_APPLICATION_CREDENTIALS"), given.get("GOOGLE_BASE_URL")
    return Access({"application_credentials": file, "base_url": endpoint})


def _azure(address: Address, given: Mapping[str, str]) -> Access:
    account = (
        given.get("AZURE_STORAGE_ACCOUNT")
        or address.account
        or given.get("AZURE_STORAGE_ACCOUNT_NAME")
    )
    if not account:
        raise OperatorError(f"{address.url} needs its account's name in AZURE_STORAGE_ACCOUNT")
    uses_identity = given.get("AZURE_STORAGE_AUTH_TYPE") in ("managed_identity", "default")
    config = {
        "account_name": account,
        "endpoint": given.get("AZURE_STORAGE_ENDPOINT"),
        "account_key": None if uses_identity else given.get("AZURE_STORAGE_KEY"),
        "client_id": given.get("AZURE_STORAGE_CLIENT_ID"),
        "skip_signature": not (uses_identity or _has_access(address, given)),
    }
    return Access(config)
