"""Reads the table in an Excel workbook."""

import io
import re
import zipfile
import zlib

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from faultlens.errors import BadInputError, quote, quote_all
from faultlens.names import key
from faultlens.tables.layout import Line, find_layout, is_blank_line, table_from_lines
from faultlens.tables.limits import check_bytes, check_shape
from faultlens.tables.numbers import is_number
from faultlens.tables.options import ReadOptions
from faultlens.tables.table import SAMPLE_ROWS, Source, Table

_HEAD_BYTES = 4096  # A sheet states its dimensions near the start of its XML.
_PROBED_LINES = 50  # A sheet with no number in its first lines is taken for notes, not a table.

_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')


def _check_size(body: bytes) -> None:
    """Refuse a workbook that is too large, before it is loaded.

    A sheet is loaded as a dense grid, so one far cell in a small file could take all the memory.
    """
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), "The unpacked workbook")
        for name in archive.namelist():
            if "worksheets/" in name:
                with archive.open(name) as sheet:
                    if last := _LAST_CELL.search(sheet.read(_HEAD_BYTES)):
                        columns = sum((letter - 64) * 26**place for place, letter in enumerate(last[1][::-1]))
                        check_shape(int(last[2]), columns)


def _sheets(body: bytes, wanted: str | None) -> dict[str, list[Line]]:
    """Return the lines that are not blank, for the `wanted` sheet or else for every visible one."""
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(body))
    names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
        and (key(sheet.name) == key(wanted) if wanted else sheet.visible == SheetVisibleEnum.Visible)
    ]
    if not names:
        raise BadInputError(f"The workbook has no sheet {quote(wanted)}, only {quote_all(workbook.sheet_names)}.")
    grids = {
        name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
        for name in names
    }
    return {
        name: [Line(number, cells) for number, cells in enumerate(grid, 1) if not is_blank_line(cells)]
        for name, grid in grids.items()
    }


def read_workbook(body: bytes, options: ReadOptions) -> Table:
    try:
        _check_size(body)
        sheets = _sheets(body, options.sheet)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise BadInputError(f"The file cannot be read as an xlsx workbook ({error}). Save it again.") from None
    with_numbers = [
        name
        for name, lines in sheets.items()
        if any(any(map(is_number, line.cells)) for line in lines[1:_PROBED_LINES])
    ]
    if len(with_numbers) > 1:
        raise BadInputError(f"The sheets {quote_all(with_numbers)} all hold numbers. Pick one with sheet=NAME.")
    lines = sheets[(with_numbers or list(sheets))[0]]
    source = Source(options)
    return table_from_lines(lines, find_layout(lines[:SAMPLE_ROWS], source), source)
