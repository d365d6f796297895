from torch_graft._tools.cli import main

raise SystemExit(main())
