import sys

from arud.cli.main import main

sys.exit(main())
