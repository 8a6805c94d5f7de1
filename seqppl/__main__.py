"""`python -m seqppl`."""

from seqppl.cli import main

raise SystemExit(main())
