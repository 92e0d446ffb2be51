"""From the addresses that were given to their mirrors."""

import os
from collections.abc import Sequence
from pathlib import Path

from headrace.core.errors import OperatorError
from headrace.core.user_folders import user_folder
from headrace.repository.remote.address import Address
from headrace.repository.remote.bucket import Bucket
from headrace.repository.remote.credentials import access_to
from headrace.repository.remote.listing import digest_of
from headrace.repository.remote.mirror import Mirror

# A release that lays the cache out otherwise takes another, and leaves this one alone.
_FORMAT = "v1"
_TRITONS_FOLDERS = {
    "s3": "TRITON_AWS_MOUNT_DIRECTORY",
    "gs": "TRITON_GCS_MOUNT_DIRECTORY",
    "as": "TRITON_AZURE_MOUNT_DIRECTORY",
}
# With the address, they tell which store is meant.
_PLACE_SETTINGS = ("aws_endpoint_url_s3", "base_url", "account_name", "endpoint")


def open_mirrors(urls: Sequence[str], cache: Path | None, settle_s: float) -> list[Mirror]:
    mirrors = {}
    for address in map(Address.parse, urls):
        access = access_to(address, os.environ)
        bucket = Bucket(address, access)
        place = address.provider, address.prefix, *map(access.config.get, _PLACE_SETTINGS)
        root = (cache or _default_cache(address)).resolve() / _FORMAT
        root /= f"{address.bucket}-{digest_of(place)}"
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise OperatorError(
                f"cannot make {error.filename}: {error.strerror}: give another --repository-cache"
            ) from None
        mirrors[root] = Mirror(address.url, bucket, root, settle_s)
    return list(mirrors.values())


def _default_cache(address: Address) -> Path:
    if tritons := os.environ.get(_TRITONS_FOLDERS[address.provider]):
        return Path(tritons)
    return user_folder("CACHE") / "repositories"
