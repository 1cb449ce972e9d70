---
other:
  - |
    The manual is rewritten around an operator's tasks, and ``docs/README.md`` lists its
    pages. Everything about Cyborg is now under ``docs/cyborg/``. Many messages of the
    commands are reworded, so let scripts use the codes and columns of ``-f json``.
