from plural.cli import main

main()
