from labapp.cli import main

main()
