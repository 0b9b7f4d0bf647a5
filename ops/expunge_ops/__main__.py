from expunge_ops.cli import main

main()
