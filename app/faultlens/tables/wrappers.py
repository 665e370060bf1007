"""Takes a file out of what it may come wrapped in: gzip, a multipart upload, or both."""

import gzip
import io
import zlib

from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from faultlens.errors import BadInputError, quote
from faultlens.tables.limits import MAX_BODY_BYTES, check_bytes

GZIP = b"\x1f\x8b"


def unwrap(body: bytes, content_type: str) -> bytes:
    body = _gunzip(body)
    if content_type[:10].lower() == "multipart/":
        return _gunzip(_uploaded_file(body, content_type))
    return body


def _gunzip(body: bytes) -> bytes:
    if not body.startswith(GZIP):
        return body
    try:
        # Seeking measures the content without keeping it.
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            check_bytes(file.seek(MAX_BODY_BYTES + 1), "The decompressed body")
        return gzip.decompress(body)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInputError(f"The gzip data is damaged or cut short ({error}). Send it again.") from None


def _uploaded_file(body: bytes, content_type: str) -> bytes:
    contents: list[bytes] = []

    def keep(content: bytes) -> None:
        if contents:
            raise BadInputError("The upload holds several files. Send one file a request.")
        contents.append(content)

    def on_field(field: Field) -> None:
        name = (field.field_name or b"").decode(errors="replace")
        if name != "file":
            raise BadInputError(f"The upload has a form field {quote(name)}. Options go in the query string.")
        keep(field.value or b"")

    def on_file(file: File) -> None:
        file.file_object.seek(0)
        keep(file.file_object.read())

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    try:
        parser = FormParser(
            "multipart/form-data",
            on_field,
            on_file,
            boundary=boundary,
            config={"MAX_MEMORY_FILE_SIZE": 2**62},
        )
        parser.write(body)
        parser.finalize()
    except FormParserError as error:
        raise BadInputError(f"The multipart upload cannot be read ({error}). Send it again.") from None
    if not contents:
        raise BadInputError("The upload holds no whole file. Attach one, as with curl -F file=@rows.csv.")
    return contents[0]
