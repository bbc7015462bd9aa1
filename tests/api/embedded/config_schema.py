"""Usage: config_schema.py SCHEMA_FILE GOOD_TOML BAD_TOML..."""

import json
import sys
import tomllib
from pathlib import Path

import jsonschema_rs

schema_file, good, *bad = sys.argv[1:]
schema = json.loads(Path(schema_file).read_text())
jsonschema_rs.meta.validate(schema)
jsonschema_rs.validate(schema, tomllib.loads(good))
for text in bad:
    assert not jsonschema_rs.is_valid(schema, tomllib.loads(text)), text
