"""Rebuild the bundled price snapshot: python -m scripts.bundle_prices litellm-VERSION-*.whl [YYYY-MM-DD]"""

import hashlib
import os
import sys
import zipfile
from datetime import UTC, date, datetime
from pathlib import Path

import django

NOTICE = """litellm.json.gz is converted, with the corrections in ../corrections.py, from the price table of LiteLLM
(https://github.com/BerriAI/litellm). Rebuild it with scripts/bundle_prices.py.

Version:  litellm {version}
File:     {file}
SHA-256:  {digest}
Snapshot: {name}

{licence}"""


def main(wheel_path: str, made_on: str = "") -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "tollbook.settings")
    django.setup()
    from providers.prices import litellm, snapshots

    day = date.fromisoformat(made_on) if made_on else datetime.now(UTC).date()
    snapshot = snapshots.Snapshot.of(litellm.read(Path(wheel_path)), day)
    version = Path(wheel_path).name.split("-")[1]
    with zipfile.ZipFile(wheel_path) as wheel:
        digest = hashlib.sha256(wheel.read(litellm.IN_WHEEL)).hexdigest()
        licence = wheel.read(f"litellm-{version}.dist-info/licenses/LICENSE").decode()
    file = Path(str(snapshots.BUNDLED_FILE))
    file.write_bytes(snapshot.data)
    file.with_name("NOTICE").write_text(
        NOTICE.format(
            version=version, file=litellm.IN_WHEEL, digest=digest, name=snapshot.name, licence=licence
        )
    )
    print(f"{snapshot.name}: {len(snapshot):,} rows")


if __name__ == "__main__":
    main(*sys.argv[1:])
