#!/usr/bin/env python
from tollbook.cli import main

if __name__ == "__main__":
    main()
