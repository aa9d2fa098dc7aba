from contextmode.cli import main

main()
