from torch_graft._cli import main

raise SystemExit(main())
