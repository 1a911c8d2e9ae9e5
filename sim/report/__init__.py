"""Reports on a simulated run.

terminal.py    the timeline and the result, styled for a terminal
timeline.py    builds the timeline's rows from a trace
analysis/      what each follower received and lost, when, and why
summary.py     the result, as JSON
html/          the replay page
"""
