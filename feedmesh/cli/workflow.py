"""`feedmesh workflow`: list workflows, runs and approvals; start and resume runs."""

from collections.abc import Sequence
from contextlib import suppress

import click

from feedmesh.actors.client.responses import convert_response
from feedmesh.actors.client.results import Run, SignalResponse
from feedmesh.actors.events.decoding import decode_json
from feedmesh.actors.events.timestamps import format_timestamp
from feedmesh.actors.responses import RunSummary, StartedRun, UserTaskEnded, UserTaskView, WorkflowView
from feedmesh.actors.settings import format_duration
from feedmesh.cli.listing import make_limit_option, print_listing
from feedmesh.cli.output import (
    CommandError,
    InvalidInputError,
    json_option,
    print_json,
    print_result,
    print_table,
)
from feedmesh.cli.remote import Json, RemoteNode, get_lineage_fields, node_options, quote_path_segment

values_option = click.option(
    "--set",
    "pairs",
    multiple=True,
    metavar="NAME=VALUE",
    help="A value for the run. VALUE is parsed as JSON if valid, and is otherwise a string.",
)


@click.group()
def command() -> None:
    """List workflows, runs and approvals; start and resume runs."""


@command.command("list")
@make_limit_option()
@json_option
@node_options
def list_workflows(node: RemoteNode, limit: int, as_json: bool) -> None:
    """List the configured workflows."""
    print_listing(
        node,
        "/workflows",
        {},
        key="workflows",
        item_type=WorkflowView,
        columns={
            "WORKFLOW": lambda workflow: workflow.workflow_id,
            "LIVE RUNS": lambda workflow: workflow.live_runs,
            "EVERY": lambda workflow: workflow.every_seconds and format_duration(workflow.every_seconds),
            "STEPS": lambda workflow: workflow.steps,
        },
        empty_message="this node has no workflows",
        limit=limit,
        as_json=as_json,
    )


@command.command("runs")
@click.option("--workflow", metavar="NAME", help="Only this workflow's runs.")
@click.option("--status", metavar="STATUS", help="running, paused, completed, failed or canceled.")
@click.option("--root", metavar="ID", help="Only the runs in this root.")
@make_limit_option()
@json_option
@node_options
def list_runs(
    node: RemoteNode, workflow: str | None, status: str | None, root: str | None, limit: int, as_json: bool
) -> None:
    """List the newest runs."""
    print_listing(
        node,
        "/runs",
        {"workflowId": workflow, "status": status, "rootId": root},
        key="runs",
        item_type=RunSummary,
        columns={
            "RUN": lambda run: run.run_id,
            "STARTED": lambda run: format_timestamp(run.started_at),
            "WORKFLOW": lambda run: run.workflow_id,
            "STATUS": lambda run: run.status,
            "STEP": lambda run: f"{run.step} {run.action}",
            "INPUT": lambda run: run.input,
        },
        empty_message="no runs match",
        limit=limit,
        as_json=as_json,
    )


@command.command("approvals")
@click.option("--workflow", metavar="NAME", help="Only this workflow's user tasks.")
@click.option("--run", "run_id", metavar="RUN", help="Only this run's user task.")
@click.option("--assigned-to", "assignee", metavar="NAME", help="Only those whose assignedTo lists NAME.")
@make_limit_option()
@json_option
@node_options
def list_user_tasks(
    node: RemoteNode,
    workflow: str | None,
    run_id: str | None,
    assignee: str | None,
    limit: int,
    as_json: bool,
) -> None:
    """List the user tasks that wait for approval, oldest first."""
    print_listing(
        node,
        "/user-tasks",
        {"workflowId": workflow, "runId": run_id, "assignedTo": assignee},
        key="userTasks",
        item_type=UserTaskView,
        columns={
            "TASK": lambda task: task.task_id,
            "RUN": lambda task: task.run_id,
            "WORKFLOW": lambda task: task.workflow_id,
            "ASSIGNED TO": lambda task: task.assigned_to,
            "TITLE": lambda task: task.title,
            "INPUT": lambda task: task.input,
        },
        empty_message="no user task is waiting",
        limit=limit,
        as_json=as_json,
    )


@command.command("start")
@click.argument("name")
@values_option
@json_option
@node_options
def start_run(node: RemoteNode, name: str, pairs: Sequence[str], as_json: bool) -> None:
    """Start a run of the workflow NAME, and print the run's id."""
    response = node.post(
        f"/workflows/{quote_path_segment(name)}/runs", {"input": _parse_values(pairs), **get_lineage_fields()}
    )
    print_result(response, as_json, lambda: convert_response(response, StartedRun).run_id)


@command.command("show")
@click.argument("run_id", metavar="RUN")
@json_option
@node_options
def show_run(node: RemoteNode, run_id: str, as_json: bool) -> None:
    """Show a run, and the steps that it has reached."""
    response = node.get(f"/runs/{quote_path_segment(run_id)}", Json)
    if as_json:
        print_json(response)
        return
    run = convert_response(response, Run)
    print_table(
        [("run", run.run_id), ("workflow", run.workflow_id), ("status", run.status), ("root", run.root_id)]
    )
    click.echo()
    rows = (
        (s.number, s.action, s.status, format_timestamp(s.started_at), s.task_id, s.error) for s in run.steps
    )
    print_table(rows, ("STEP", "ACTION", "STATUS", "STARTED", "TASK", "ERROR"))
    submissions = [
        (step.number, step.submitted_by, "yes" if step.authenticated else "no")
        for step in run.steps
        if step.submitted_by
    ]
    if submissions:
        click.echo()
        print_table(submissions, ("STEP", "BY", "AUTHENTICATED"))


@command.command("signal")
@click.argument("name")
@click.option("--workflow", metavar="NAME", help="Resume only this workflow's runs.")
@click.option(
    "--run", "run_id", metavar="RUN", help="Send it to this run alone, which stores it until needed."
)
@values_option
@json_option
@node_options
def send_signal(
    node: RemoteNode, name: str, workflow: str | None, run_id: str | None, pairs: Sequence[str], as_json: bool
) -> None:
    """Resume the runs that are waiting for the signal NAME."""
    body = {
        "payload": _parse_values(pairs) or None,
        "workflowId": workflow,
        "runId": run_id,
        **get_lineage_fields(),
    }
    response = node.post(f"/api/workflows/signal/{quote_path_segment(name)}", body)
    result = convert_response(response, SignalResponse)
    text = f"stored until run {run_id} waits for it" if result.stored else f"runs resumed: {result.resumed}"
    print_result(response, as_json, lambda: text)
    if result.early:
        raise CommandError(
            f"the signal was dropped: no run was resumed, and {result.early} did not wait for it yet; "
            "use --run RUN to store it for one"
        )


@command.command("submit")
@click.argument("task_id", metavar="TASK")
@click.option("--by", metavar="NAME", help="The submitter's name. Ignored with a named token.")
@values_option
@json_option
@node_options
def submit_user_task(
    node: RemoteNode, task_id: str, by: str | None, pairs: Sequence[str], as_json: bool
) -> None:
    """Submit a user task, which resumes its run. `workflow approvals` lists the ids."""
    response = node.post(
        f"/user-tasks/{quote_path_segment(task_id)}/submit", {"by": by, "values": _parse_values(pairs)}
    )
    print_result(
        response,
        as_json,
        lambda: f"submitted; run {convert_response(response, UserTaskEnded).run_id} has resumed",
    )


@command.command("cancel")
@click.argument("task_id", metavar="TASK")
@json_option
@node_options
def cancel_user_task(node: RemoteNode, task_id: str, as_json: bool) -> None:
    """Cancel a user task, which fails its run."""
    response = node.post(f"/user-tasks/{quote_path_segment(task_id)}/cancel", {})
    print_result(
        response,
        as_json,
        lambda: f"canceled; run {convert_response(response, UserTaskEnded).run_id} has failed",
    )


def _parse_values(pairs: Sequence[str]) -> Json:
    values: Json = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise InvalidInputError(f"--set must be NAME=VALUE, got {pair!r}")
        values[name] = text
        with suppress(ValueError):
            value = decode_json(text.encode(), object)
            # Keep a version such as 1.10 as a string: as a float it would become 1.1.
            if not isinstance(value, float) or str(value) == text:
                values[name] = value
    return values
