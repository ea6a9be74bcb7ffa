"""Writes a planned model as a C source file and its header."""

from edgegen.codegen.files import Program, banner_hash, header_text, source_text
from edgegen.codegen.interface import c_name
from edgegen.codegen.listing import listing_text
from edgegen.codegen.vectors import vectors_text
