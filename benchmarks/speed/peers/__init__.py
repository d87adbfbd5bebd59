"""What a user would otherwise run, and the machine's limits. Each module has a `run`."""

# The packages that a peer needs beyond dpu's own.
NEEDS = {
    "fasttext": ["fasttext"],
    "dsir": ["data_selection"],
    "datatrove": ["datatrove", "trafilatura", "warcio", "cchardet", "magic", "fasttext"],
    "densratio": ["densratio"],
}
