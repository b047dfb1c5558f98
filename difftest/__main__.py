from difftest._cli.main import main

main()
