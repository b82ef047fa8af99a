from tests.lggs import command

lggs, in_this_process = command.lggs, command.in_this_process
