"""Each file here is a part of the benchmark, and `main.py` finds it. A part has:

measure(machine)    its figures, as a dict for JSON. `machine.probe` calls one of its functions on the board
targets(figures)    a list of `probe.Target`
table(figures)      optionally, Markdown to print in place of the bare figures
"""
