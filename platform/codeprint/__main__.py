from codeprint.cli import main

main()
