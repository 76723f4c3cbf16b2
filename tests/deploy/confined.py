"""Runs a program under a container seccomp profile, with no container: confined.py PROFILE PROGRAM [ARGUMENT...]

A call that the profile does not list kills the process, so that none can go missing unnoticed.
"""

import json
import os
import sys
from pathlib import Path

import seccomp

profile = json.loads(Path(sys.argv[1]).read_text())
rules = seccomp.SyscallFilter(seccomp.KILL_PROCESS)
for group in profile["syscalls"]:
    action = seccomp.ALLOW if group["action"] == "SCMP_ACT_ALLOW" else seccomp.ERRNO(group["errnoRet"])
    masks = [seccomp.Arg(it["index"], seccomp.MASKED_EQ, it["value"], it["valueTwo"]) for it in group.get("args", [])]
    for name in group["names"]:
        rules.add_rule(action, name, *masks)
rules.load()
os.execv(sys.argv[2], sys.argv[2:])
