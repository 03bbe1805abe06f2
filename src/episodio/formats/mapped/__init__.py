"""Layouts that no format knows, read as a mapping file says.

`mapping` parses the file, and `reader` hands it to a kind of source: `files` (HDF5, npz, tables, images and videos) or
`bags`. A kind is a subclass of `kind.KindReader`, named in `reader.KINDS` and imported on use. It

- declares its keys in `syntax`: those that say where a field comes from, a field's others, and its top-level ones, each
  with a `mapping.Key` that checks the value. They arrive in `Entry.own` and `Mapping.own`. Keys that all kinds share
  are attributes of those two classes. `Mapping.mistake` makes the error that names the file and the entry;
- finds the episodes and the stored fields in `open_mapped`, and returns `self.view(...)`, which adds roles, element
  names, the constant task, `next` fields and the notes on looking ahead and on what is not mapped;
- reads an episode in `read_mapped`. With times, that is `sync.synchronise` over `Entry.stream(times)`, then
  `sync.at_ticks` for each column; `sync.timing_notes` is the plan's report;
- lists its files in `mapped_files`;
- describes a source without a mapping, in `survey` for `episodio info` and in `draft` for `episodio map`, with the
  helpers in `draft`. `survey` gives None for a source of another kind.
"""
