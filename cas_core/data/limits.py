"""The sizes beyond which input is refused. All lie well above DomainNet's."""

MAX_PIXELS = 80_000_000
MAX_IMAGE_BYTES = 256 * 2**20
MAX_IMAGES = 2_000_000
MAX_DEPTH = 16
MAX_CLASSES = 1_000
MAX_DOMAINS = 100
MAX_TABLE_BYTES = 256 * 2**20  # one list or manifest
