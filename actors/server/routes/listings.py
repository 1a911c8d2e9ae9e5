"""Lists workflows, runs and open user tasks."""

from heapq import nsmallest
from operator import itemgetter
from typing import get_args

from feedmesh.actors.node_state import NodeState
from feedmesh.actors.responses import RunStatus, RunSummary, UserTaskView, WorkflowView
from feedmesh.actors.server.access import Access
from feedmesh.actors.server.endpoint import EndpointList, JsonBody
from feedmesh.actors.server.paging import PAGE_PARAMETERS, parse_page_request
from feedmesh.actors.server.query import parse_choice
from feedmesh.actors.store import runs
from feedmesh.actors.store.store import Store
from feedmesh.actors.work.runs import WorkflowRun
from feedmesh.actors.work.workflows import WorkflowEngine
from feedmesh.transport import Request

ENDPOINTS = EndpointList()


class WorkflowPage(JsonBody, frozen=True):
    workflows: list[WorkflowView]
    next: str | None = None


class RunPage(JsonBody, frozen=True):
    runs: list[RunSummary]
    next: str | None = None


class UserTaskPage(JsonBody, frozen=True):
    user_tasks: list[UserTaskView]
    next: str | None = None


@ENDPOINTS.register("GET", "/workflows", Access.EXECUTE, query=PAGE_PARAMETERS)
async def list_workflows(request: Request, node: NodeState, engine: WorkflowEngine) -> WorkflowPage:
    """The configured workflows, in the order of their ids."""
    page, views = parse_page_request(request), []
    for name, workflow in sorted(node.settings.workflows.items()):
        if name > page.cursor:
            actions = [step.action for step in workflow.steps]
            every_s = workflow.every_s and float(workflow.every_s)
            views.append((name, WorkflowView(name, actions, engine.count_live_runs(name), every_s)))
    return WorkflowPage(*page.select_page(views))


@ENDPOINTS.register(
    "GET",
    "/runs",
    Access.EXECUTE,
    query={
        "workflowId": "Only this workflow's runs.",
        "rootId": "Only the runs in this root.",
        "status": "Only the runs with this status.",
        **PAGE_PARAMETERS,
    },
)
async def list_runs(request: Request, store: Store) -> RunPage:
    """Workflow runs, newest first."""
    page = parse_page_request(request)
    filters = {
        "workflow_id": request.query.get("workflowId"),
        "root_id": request.query.get("rootId"),
        "status": parse_choice(request, "status", *get_args(RunStatus)),
    }
    summaries = await runs.read_newest(store, filters, page.before_rowid, page.limit + 1)
    return RunPage(*page.select_page(summaries))


@ENDPOINTS.register(
    "GET",
    "/user-tasks",
    Access.EXECUTE_OR_APPROVE,
    query={
        "workflowId": "Only this workflow's tasks.",
        "runId": "Only this run's task.",
        "assignedTo": "Only the tasks whose `assignedTo` lists this name.",
        **PAGE_PARAMETERS,
    },
)
async def list_user_tasks(request: Request, engine: WorkflowEngine) -> UserTaskPage:
    """The open user tasks, oldest first."""
    page = parse_page_request(request)
    workflow_id, run_id, assignee = map(request.query.get, ("workflowId", "runId", "assignedTo"))
    matches = (
        (key, run)
        for run in (live_run.run for live_run in engine.live_runs.values())
        if run.steps[-1].action == "userTask"
        and (key := f"{run.steps[-1].started_at:015}-{run.current_task_id}") > page.cursor
        and (not workflow_id or workflow_id == run.plan.workflow_id)
        and (not run_id or run_id == run.plan.run_id)
        and (not assignee or assignee in run.current_definition.assigned_to)
    )
    oldest = nsmallest(page.limit + 1, matches, key=itemgetter(0))
    views = [(key, _build_user_task_view(run)) for key, run in oldest]
    return UserTaskPage(*page.select_page(views))


def _build_user_task_view(run: WorkflowRun) -> UserTaskView:
    plan, step, definition = run.plan, run.steps[-1], run.current_definition
    return UserTaskView(
        *(run.current_task_id, plan.run_id, plan.workflow_id, plan.root_id),
        step.title or definition.user_task or "",  # 0.1.0 stored no title with the step
        *(definition.assigned_to, plan.input, step.started_at, step.deadline),
    )
