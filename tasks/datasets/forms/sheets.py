"""The suffixes of workbooks."""

from bert_flax.corpus.formats.cells import WORKBOOKS

SUFFIXES = WORKBOOKS
