from rcnn_cli.main import main

main()
