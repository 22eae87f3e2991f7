from superstat.cli import main

main()
