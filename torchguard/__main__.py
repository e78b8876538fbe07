from torchguard.cli import main

raise SystemExit(main())
