// Passes a tool call, and the session that made it, to `codex-wake openclaw tool`. All decisions are made there.

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";

/**
 * @typedef {object} ToolContext
 * @property {string} [agentId]
 * @property {string} [sessionKey]
 * @property {string} [workspaceDir]
 * @property {boolean} [sandboxed]
 * @property {{ channel?: string, to?: string, accountId?: string, threadId?: string | number }} [deliveryContext]
 *
 * @typedef {{ wakeRoot?: string, requireMonitor?: boolean }} Config
 * @typedef {{ program: string, environment: Record<string, string>, wakeRoot?: string }} Installation
 * @typedef {{ pluginConfig?: Config, registerTool(make: (context: ToolContext) => object, options: object): void }} Api
 */

const TOOL = "codex_wake_schedule";
const PATIENCE_MS = 30_000;

/** @type {Installation} */
const installation = JSON.parse(readFileSync(new URL("installation.json", import.meta.url), "utf8"));

const parameters = {
  type: "object",
  additionalProperties: false,
  properties: {
    action: { type: "string", enum: ["schedule", "list", "show", "cancel"], description: "Default: schedule." },
    when: {
      type: "array",
      items: { type: "string" },
      description:
        "One or more conditions: `after 45m`, `at 2030-05-18T17:30:00-05:00`, `file PATH`, `changed PATH`, `pid PID`. " +
        "Alone, these repeat: `every 10m --count 6`, `cron '0 9 * * mon-fri' --tz UTC --until 30d`.",
    },
    prompt: { type: "string", description: "A note to your later self: what to check, and what to do next." },
    deliver: { type: "boolean", description: "Send your reply to this session's channel when you are woken." },
    all: { type: "boolean", description: "Wait for all of the conditions rather than the first." },
    ttl: { type: "string", description: "A deadline, such as `2h`, at which you are woken in any case." },
    idempotency_key: { type: "string", description: "A repeat with the same key schedules nothing new." },
    id: { type: "string", description: "For show and cancel: the wake's id." },
    wakeRoot: { type: "string", description: "For show: the WAKE_TRIGGER_ROOT of the message that woke you." },
  },
};

/**
 * @param {ToolContext} context
 * @param {Config} config
 * @param {Record<string, unknown>} given
 */
function request(context, config, given) {
  // Some models fill in every parameter.
  const filled = Object.entries(given).filter(([, value]) => value !== "" && value !== null);
  const { action = "schedule", id, wakeRoot, deliver, ...wanted } = Object.fromEntries(filled);
  const route = context.deliveryContext;
  return {
    session: {
      agent_id: context.agentId ?? "",
      session_key: context.sessionKey ?? "",
      channel: route?.channel
        ? {
            provider: route.channel,
            workspace: route.accountId || undefined,
            channel_id: route.to || undefined,
            thread_ts: route.threadId?.toString() || undefined,
          }
        : undefined,
    },
    workspace: context.workspaceDir,
    sandboxed: context.sandboxed ?? false,
    require_monitor: config.requireMonitor ?? true,
    call: { action, id, wake_root: wakeRoot, deliver, wanted },
  };
}

/**
 * @param {string | undefined} wakeRoot
 * @param {object} input
 * @returns {Promise<string>}
 */
function call(wakeRoot, input) {
  const args = [...(wakeRoot ? [`--wake-root=${wakeRoot}`] : []), "openclaw", "tool"];
  // The gateway's environment has its token, and the keys of its models.
  const env = { HOME: process.env.HOME, PATH: process.env.PATH, ...installation.environment };
  return new Promise((resolve, reject) => {
    const options = { env, cwd: "/", timeout: PATIENCE_MS };
    const child = execFile(installation.program, args, options, (error, stdout, stderr) => {
      if (!error) return resolve(stdout);
      const remedy = "ask the user to run `codex-wake openclaw-plugin update`";
      reject(new Error(stderr.trim() || `${installation.program} did not run (${error.code ?? error.signal}); ${remedy}`));
    });
    // If it could not be started, the callback says so.
    child.stdin?.on("error", () => {}).end(JSON.stringify(input));
  });
}

export default {
  id: "codex-wake",
  name: "codex-wake",
  /** @param {Api} api */
  register(api) {
    const config = api.pluginConfig ?? {};
    api.registerTool(
      (context) => ({
        name: TOOL,
        label: "Schedule a wake",
        description:
          "Be resumed in this session when something happens, instead of sleeping or polling: schedule a wake, " +
          "then end your turn. When a message with a WAKE_TRIGGER_ID wakes you, use show to read your note.",
        catalogMode: "direct-only",
        parameters,
        /**
         * @param {string} _callId
         * @param {Record<string, unknown>} given
         */
        async execute(_callId, given) {
          const text = await call(config.wakeRoot ?? installation.wakeRoot, request(context, config, given));
          return { content: [{ type: "text", text }], details: {} };
        },
      }),
      { name: TOOL },
    );
  },
};
