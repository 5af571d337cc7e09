// What the user has told Pi about the project.

import { existsSync, readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { getAgentDir, hasTrustRequiringProjectResources, ProjectTrustStore } from "@earendil-works/pi-coding-agent";

/** `null` if nobody decided. Pi calls a project trusted when it has nothing that Pi itself would ask about. */
export function trustDecision(ctx) {
  if (!ctx.isProjectTrusted()) return false;
  return hasTrustRequiringProjectResources(ctx.cwd) || new ProjectTrustStore(getAgentDir()).get(ctx.cwd) || null;
}

/** Callboard loads a project's things from its git top level, which trust in a folder below does not cover. */
export function isBelowGitTop(directory) {
  const isTop = (folder) => hasContent(join(folder, ".git"));
  let folder = directory;
  while (!isTop(folder) && dirname(folder) !== folder) folder = dirname(folder);
  return folder !== directory && isTop(folder);
}

/** An empty folder may be only the sandbox's placeholder. */
function hasContent(path) {
  try {
    return readdirSync(path).length > 0;
  } catch {
    return existsSync(path); // in a worktree or a submodule, it is a file
  }
}
