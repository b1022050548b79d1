from typica_service.cli import main

main()
