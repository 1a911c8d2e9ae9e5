"""Agent tasks, workflows and reminders: the activity that a node's events report.

task.py            a task's specification, the task that an agent receives, and its outcome
context.py         the parts of a node that the actors below share
task_registry.py   the unfinished tasks, and which are subtasks of which
agents.py          the local agents, each with a bounded task queue
fairness.py        shares a limit or a queue fairly among callers
keyed_queue.py     a FIFO lock for each key
shortages.py       delays work while descriptors, memory or processes have run out
task_runner.py     runs one task: its trace, steps and timeout
dispatch.py        routes a task to a local agent or to a peer
forwarding.py      sends a task to a peer
cancellations.py   delivers the cancellations of forwarded tasks
command_agents.py  agents that are commands or built in
task_tokens.py     a token for each running command agent
sessions.py        decides whether a task continues a session or starts one
channels.py        routes inbound messages to agents
mentions.py        finds the `@name` mentions in a message
subscriptions.py   matches events against an agent's subscriptions; pulls and digests
wakes.py           starts an agent when an event matches a `wake` subscription
values.py          compares and substitutes a run's values
runs.py            a workflow run as a pure state machine
workflows.py       executes workflow runs, and handles signals and user tasks
schedules.py       starts workflows periodically
reminders.py       starts a task at a given time
services.py        constructs, starts and stops all of the above
"""
