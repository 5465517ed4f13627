// An extension of pi that asks before each tool call, and has a command that asks a question.

/** @param {import("@earendil-works/pi-coding-agent").ExtensionAPI} pi */
export default function (pi) {
  pi.on("tool_call", async (call, { ui }) => {
    return (await ui.confirm("Run it?", call.toolName)) ? undefined : { block: true, reason: "Not allowed" };
  });
  pi.registerCommand("drink", {
    handler: async (_, { ui }) => ui.notify(`Pouring ${await ui.select("Which?", ["Tea", "Juice"])}`),
  });
}
