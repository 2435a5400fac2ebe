"""The largest input that is taken. Each limit is checked before the memory is spent."""

from calibrant.errors import TooLargeError

MIB = 1 << 20
GIB = 1 << 30

UPLOAD_BYTES = 16 * GIB
"""A dataset or a head, as sent."""
DECOMPRESSED_BYTES = 16 * GIB
"""A dataset or a head, once unpacked."""
GZIP_RATIO = 600
"""How far gzipped text may expand after its first 16 MiB. Rounded probabilities can reach 500."""
JSON_BYTES = 128 * MIB
"""One JSON document of arrays, which is parsed whole. JSON Lines is streamed."""
JSON_VALUES = 16_000_000
BATCH_BYTES = 1 * GIB
"""One compressed record batch of Arrow, which is unpacked whole."""
TABLE_BYTES = 64 * MIB
"""Classes, counts, a hierarchy or costs, as sent and once unpacked."""
TABLE_CELLS = 5_000_000
"""Cells of such a table, or values of such a JSON document."""
TABLE_CONTAINERS = 600_000
"""Lists and objects in such a JSON document, and keys beyond three an object. Each takes 100 B."""
TABLE_ROWS = 1_000_000
COLUMNS = 200_000
LINE_BYTES = 4 * MIB
"""One line of a text file."""
HEAD_VALUES = 1 << 27
"""Weights of a head."""
ARRAYS = 1_000
"""Arrays in one file, wanted or not."""
ZIP_DIRECTORY_BYTES = 1 * MIB
"""The list of members of an npz or xlsx file: room for over 10,000."""
VERSION_BYTES = GIB
"""An exported version that is imported."""
PARTS = 16
"""Files in one upload."""
REQUEST_BYTES = 8 * MIB
"""A JSON body that is neither an upload nor a prediction, such as a fit or late labels."""
REQUEST_VALUES = 500_000
"""Values in such a body. Parsing holds the interpreter lock, and this many take about 0.1 s."""
REQUEST_KEYS = 110_000
"""Keys of one object in such a body: room for one a class. Each costs as much as five values."""

PREDICT_BYTES = 256 * MIB
"""One prediction request, as sent and once unpacked."""
PREDICT_BYTES_IN_HAND = 512 * MIB
"""All the large prediction requests and replies that one process holds at once."""
PREDICT_JSON_VALUES = 4_000_000
"""Values in a JSON prediction or dataset besides its outputs. Parsing them takes about 0.1 s."""
PREDICT_ROWS = 1_000_000
PREDICT_LOGITS = 1 << 28
"""Rows times classes in one prediction request. Features can stand for many."""
REPLY_VALUES = 1 << 24
"""Numbers and names in the reply to one."""
ROW_ID_LENGTH = 200

ROWS = 10_000_000
TAG_FLAGS = 1 << 30
"""Rows times classes of a multi-label dataset, whose labels are held in memory, a byte each."""
CLASSES = 100_000
FEATURES = 65_536
CLASS_NAME_LENGTH = 500
JSON_DEPTH = 256
HIERARCHY_DEPTH = 100
HIERARCHY_EDGES = 500_000
ACTIONS = 100
SEGMENT_COLUMNS = 16
SEGMENT_VALUES = 100_000
"""Different values in all the segment columns of a dataset together."""
QUEUED_JOBS = 1_000


def within(found: int, limit: int, unit: str, subject: str, remedy: str) -> None:
    """Refuse `subject` if it has more than `limit` of `unit`."""
    if found > limit:
        raise TooLargeError(
            code="too_large",
            cause=f"There are at least {found:,} {unit} in {subject}; the limit is {limit:,}.",
            remedy=remedy,
        )
