from vitcheck.cli import main

main()
