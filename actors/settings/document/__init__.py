"""The YAML and JSON reader that config files and scenarios share.

tree.py       `Document`: a data tree that records the file and line of each node
loader.py     builds a document from bytes or from Python data
parser.py     parses YAML
converter.py  converts a document to a typed value
"""

from feedmesh.actors.settings.document.converter import convert
from feedmesh.actors.settings.document.loader import build_document, read_document
from feedmesh.actors.settings.document.tree import MAX_DOCUMENT_BYTES, Document, DocumentError

__all__ = ["MAX_DOCUMENT_BYTES", "Document", "DocumentError", "build_document", "convert", "read_document"]
