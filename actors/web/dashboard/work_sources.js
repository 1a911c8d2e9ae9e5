// What the work panels list: pending approvals, runs, tasks and consumers.

import { formatCount, truncateText } from "../common/format.js";
import { requestJson } from "./api.js";
import { formatTime } from "./clock.js";

/** @import { WorkItem, WorkSource } from "./work_panel.js" */
/** @typedef {{runId: string, workflowId: string, rootId: string, input: object, startedAt: number}} RunFields */
/** @typedef {RunFields & {taskId: string, title: string, assignedTo: string[], deadline?: number}} UserTask */
/** @typedef {RunFields & {status: string, step: number, action: string}} Run */
/** @typedef {{taskId: string, agentId: string, rootId: string, status: string, startedAt: number, originalMessage: string}} Task */
/** @typedef {{name: string, type: string, lag: number, updatedAt: string, isOpen: boolean}} Consumer */

// The live runs are followed by those of the newest this many that have ended.
const RECENT_RUN_COUNT = 3;
const MAX_DETAIL_CHARS = 200;
const LIVE_RUN_STATUSES = ["running", "paused"];

/** @type {WorkSource[]} */
export const WORK_SOURCES = [
  {
    id: "approvals",
    listPermissions: ["approve", "execute"],
    actionPermission: "approve",
    emptyText: "Nothing is waiting for approval.",
    async fetchItems(limit) {
      const { userTasks, next } = await requestJson("user-tasks", { query: { limit: String(limit) } });
      return { items: userTasks.map(convertUserTask), hasMore: Boolean(next) };
    },
  },
  {
    id: "runs",
    listPermissions: ["execute"],
    actionPermission: "execute",
    emptyText: "No workflow has run yet.",
    async fetchItems(limit) {
      const pages = await fetchEachStatus("runs", LIVE_RUN_STATUSES, limit);
      const recent = await requestJson("runs", { query: { limit: String(RECENT_RUN_COUNT) } });
      /** @type {Run[]} */
      const runs = [...pages.flatMap((page) => page.runs).sort(compareNewestFirst), ...recent.runs];
      return { items: removeDuplicates(runs.map(convertRun)), hasMore: pages.some(({ next }) => next) };
    },
  },
  {
    id: "tasks",
    listPermissions: ["execute"],
    actionPermission: "execute",
    emptyText: "No task is running or queued.",
    async fetchItems(limit) {
      const pages = await fetchEachStatus("traces", ["in-flight", "forwarded", "queued"], limit);
      const items = removeDuplicates(pages.flatMap((page) => page.traces).map(convertTask));
      return { items, hasMore: pages.some(({ next }) => next) };
    },
  },
  {
    id: "consumers",
    listPermissions: ["read"],
    emptyText: "This node has no consumers.",
    async fetchItems(limit) {
      /** @type {{consumers: Consumer[]}} */
      const { consumers } = await requestJson("consumers");
      const items = consumers
        .sort((a, b) => b.lag - a.lag)
        .slice(0, limit)
        .map(convertConsumer);
      return { items, hasMore: consumers.length > limit };
    },
  },
];

/**
 * @param {string} path
 * @param {string[]} statuses
 * @param {number} limit
 */
function fetchEachStatus(path, statuses, limit) {
  return Promise.all(
    statuses.map((status) => requestJson(path, { query: { status, limit: String(limit) } })),
  );
}

/**
 * @param {Run} a
 * @param {Run} b
 */
function compareNewestFirst(a, b) {
  return b.startedAt - a.startedAt;
}

/**
 * An item that changes its status between two requests is in both responses.
 * @param {WorkItem[]} items
 */
function removeDuplicates(items) {
  return [...new Map(items.map((item) => [item.id, item])).values()];
}

/**
 * @param {object} input
 * @param {number} maxLength
 */
function formatInput(input, maxLength = MAX_DETAIL_CHARS) {
  const fields = Object.entries(input).map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  return truncateText(fields.join(", "), maxLength);
}

/**
 * @param {UserTask} userTask
 * @returns {WorkItem}
 */
function convertUserTask({ taskId, workflowId, rootId, title, assignedTo, input, startedAt, deadline }) {
  const path = `user-tasks/${encodeURIComponent(taskId)}`;
  const subject = `“${title}” in ${workflowId}`;
  const inputText = formatInput(input, Infinity); // An approver must see all that they approve.
  const suffix = inputText && ` The run's input is ${inputText}.`;
  return {
    id: taskId,
    title: truncateText(title, MAX_DETAIL_CHARS),
    status: workflowId,
    details: [
      `since ${formatTime(startedAt)}`,
      deadline ? `until ${formatTime(deadline)}` : "",
      assignedTo.length ? `for ${assignedTo.join(", ")}` : "",
      formatInput(input),
    ],
    rootId,
    actions: [
      {
        label: "Approve",
        question: `Approve ${subject}?${suffix}`,
        path: `${path}/submit`,
        recordsName: true,
      },
      {
        label: "Reject",
        question: `Reject ${subject}, which fails its run?${suffix}`,
        path: `${path}/cancel`,
        recordsName: true,
      },
    ],
  };
}

/**
 * @param {Run} run
 * @returns {WorkItem}
 */
function convertRun({ runId, workflowId, rootId, status, step, action, input, startedAt }) {
  const isLive = LIVE_RUN_STATUSES.includes(status);
  const question = `Cancel the run of ${workflowId} that started at ${formatTime(startedAt)}? ${formatInput(input)}`;
  return {
    id: runId,
    title: workflowId,
    status,
    details: [
      `started ${formatTime(startedAt)}`,
      status === "completed" ? "" : `step ${step}: ${action}`,
      formatInput(input),
    ],
    rootId,
    actions: isLive
      ? [{ label: "Cancel run", question, path: `runs/${encodeURIComponent(runId)}/cancel` }]
      : [],
  };
}

/**
 * @param {Task} task
 * @returns {WorkItem}
 */
function convertTask({ taskId, agentId, rootId, status, startedAt, originalMessage }) {
  const message = truncateText(originalMessage, MAX_DETAIL_CHARS);
  const question = `Cancel the task “${message}” of ${agentId}?`;
  return {
    id: taskId,
    title: agentId,
    status: status === "in-flight" ? "running" : status,
    details: [`since ${formatTime(startedAt)}`, message],
    rootId,
    actions: [{ label: "Cancel task", question, path: `tasks/${encodeURIComponent(taskId)}/cancel` }],
  };
}

/**
 * @param {Consumer} consumer
 * @returns {WorkItem}
 */
function convertConsumer({ name, type, lag, updatedAt, isOpen }) {
  return {
    id: name,
    title: name,
    status: `lag: ${formatCount(lag, "event")}`,
    details: [type, type === "remote" || isOpen ? "" : "not open", `cursor saved ${formatTime(updatedAt)}`],
    actions: [],
  };
}
