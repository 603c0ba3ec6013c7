from satzoo.cli import main

main(prog_name="satzoo")
