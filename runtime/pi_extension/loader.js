// Written by `callboard install pi`, and removed by `callboard uninstall pi`.
// The extension itself stays in Callboard's package, so that the two are upgraded together.

const installed = __INSTALLED__;

export default async function (pi) {
  if (process.env[installed.insideWorker]) return; // a subagent never opens a window of its own
  try {
    (await import(installed.extension)).default(pi, installed.command);
  } catch (error) {
    // An extension that throws would keep Pi from starting.
    const fix = `Run \`callboard install pi\` again, or delete ${installed.loader}.`;
    const message = `Callboard could not be loaded. ${fix} ${error.message}`;
    pi.on("session_start", (_event, ctx) => (ctx.hasUI ? ctx.ui.notify(message, "error") : console.error(message)));
  }
}
