"""Each file here is a part of the benchmark, and `main.py` finds it. A part has:

measure(machine)    its figures, as a dict for JSON. `machine.probe` calls one of its functions on the board
targets(figures)    a list of `probe.Target`
table(figures)      optionally, Markdown. It is printed, and fills the block of the part's name in docs/performance.md
"""
