# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_tenon_global_optspecs
    string join \n q/quiet h/help V/version
end

function __fish_tenon_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_tenon_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_tenon_using_subcommand
    set -l cmd (__fish_tenon_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c tenon -n "__fish_tenon_needs_command" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_needs_command" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_needs_command" -s V -l version -d 'Print version'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "run" -d 'Generate, for one prompt or a batch'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "check" -d 'Compile a constraint with no model, and test texts against it'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "score" -d 'Measure how right the results of a batch are'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "inspect" -d 'Describe a model: architecture, sizes, weight types, end tokens, template'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "tokenize" -d 'Turn the text on stdin into a JSON array of token ids'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "detokenize" -d 'Turn the JSON array of token ids on stdin into text'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "pull" -d 'Download a model and print its local path'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "bench" -d 'Measure prefill and decode rates, or perplexity'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "completions" -d 'Print a shell\'s completion script'
complete -c tenon -n "__fish_tenon_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c tenon -n "__fish_tenon_using_subcommand run" -s p -l prompt -d 'The prompt, as a flag' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -s i -l input -d 'Append this file to the prompt; `-` is stdin' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand run" -l system -d 'The system turn' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l examples -d 'Show the model these JSON lines of {prompt, expected}; of many, those that help most' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand run" -l thinking -d 'Think freely before answering; the thought goes to `reasoning`' -r -f -a "on\t''
off\t''"
complete -c tenon -n "__fish_tenon_using_subcommand run" -l thinking-budget -d 'The most tokens of thought' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l json-schema -d 'A JSON Schema, or an OpenAI envelope that holds one' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l grammar -d 'A grammar in Lark or GBNF' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l regex -d 'A regular expression for the whole output' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l choice -d 'One allowed answer; repeats. A file holds one a line' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -s n -l max-tokens -d 'The most tokens to generate [default: what the context leaves, at most 4096]' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l context -d 'Positions for prompt and reply together [default: the model\'s own]' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l stop -d 'End the reply before this text; repeats' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l temperature -d '0 is greedy' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l top-k -d 'Sample among the K likeliest tokens; 0 is no filter [default: 40]' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l top-p -d 'Sample among the likeliest tokens that hold this share of the probability' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l min-p -d 'Drop tokens less likely than this share of the likeliest' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l seed -d 'The same seed gives the same reply [default: 299792458]' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l repeat-penalty -d 'Above 1, makes recent tokens less likely' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l repeat-last-n -d 'How many recent tokens the penalty applies to' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -s f -l format -d 'Print the reply, or the JSON report' -r -f -a "text\t''
json\t''"
complete -c tenon -n "__fish_tenon_using_subcommand run" -l logprobs -d 'Report the K likeliest tokens of each step' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l batch-jsonl -d 'Answer each JSON line of this file; `-` is stdin' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand run" -l template -d 'Make each prompt from its line\'s fields, as in \'Review: {{ body }}\'' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l keep -d 'Copy these fields of each line to its result\'s `input`' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l output -d 'Write the results to this file, which is locked, synced and never overwritten' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand run" -l shard -d 'Take every Nth line, starting at the Ith' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l limit -d 'Take only the first N lines' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l batch-size -d 'The most lines in progress at once [default: enough to fill the device]' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l backend -d 'Run on this path, or refuse' -r -f -a "cpu\t''
cuda\t''
wgpu\t''
metal\t''
candle\t''"
complete -c tenon -n "__fish_tenon_using_subcommand run" -l device -d 'Demand the GPU with this index, or with this in its name' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l threads -d 'CPU threads [default: the usable cores]' -r
complete -c tenon -n "__fish_tenon_using_subcommand run" -l trace-level -d 'How much to trace; implies --trace' -r -f -a "none\t'No trace'
basic\t'Each step\'s time and tokens'
layer\t'Also each layer\'s time'
payload\t'Also each operation\'s time and bytes, and the prompt\'s tokens'
chrome\t'A file for Perfetto [default: trace-EPOCH.json]'"
complete -c tenon -n "__fish_tenon_using_subcommand run" -l trace-output -d 'Write the trace to this file as JSON; implies --trace' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand run" -l offline -d 'Use only local and cached models'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l chat -d 'Insist on the chat template, which is the default where the model has one'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l raw -d 'Use no chat template, and read control-token spellings as tokens'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l no-schema-prompt -d 'Do not describe the constraint to the model'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l truncate-input -d 'Cut the end of the user\'s text to fit the context, leaving room for -n'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l verbatim -d 'Take every free string, number and date from the user\'s text, and report where it stands'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l json -d 'Print the JSON report'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l stream -d 'Print a JSON line for each token as it is made, then the report'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l confidence -d 'Report how sure the model is of each value'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l dry-run -d 'Print the plan or the refusal, without reading weights or probing a device'
complete -c tenon -n "__fish_tenon_using_subcommand run" -s v -l verbose -d 'Also print the plan and the rendered prompt on stderr'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l resume -d 'Keep the lines of --output that succeeded, and do the others'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l gpu -d 'Demand a GPU: exit 14 instead of falling back to the CPU'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l no-gpu -l cpu -d 'Never load a GPU driver'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l trace -d 'Print measured times and the chosen tokens on stderr'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l trace-payload -d 'The same as --trace-level payload'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l profile -d 'Print each operation\'s measured time, GB/s and GMAC/s on stderr'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l benchmark -d 'Print the rate and latency in place of the reply'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l no-drafts -d 'Verify no drafts; for timing, as results are the same'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l no-prefix-cache -d 'Share no prefixes; for timing, as results are the same'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l revalidate -d 'Repeat the GPU\'s parity check even if a pass is remembered'
complete -c tenon -n "__fish_tenon_using_subcommand run" -l skip-contract -d 'Do not scan the tensors\' values when loading; tenon never does'
complete -c tenon -n "__fish_tenon_using_subcommand run" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand run" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c tenon -n "__fish_tenon_using_subcommand check" -l json-schema -d 'A JSON Schema, or an OpenAI envelope that holds one' -r
complete -c tenon -n "__fish_tenon_using_subcommand check" -l grammar -d 'A grammar in Lark or GBNF' -r
complete -c tenon -n "__fish_tenon_using_subcommand check" -l regex -d 'A regular expression for the whole output' -r
complete -c tenon -n "__fish_tenon_using_subcommand check" -l choice -d 'One allowed answer; repeats. A file holds one a line' -r
complete -c tenon -n "__fish_tenon_using_subcommand check" -l batch-jsonl -d 'Lines of {task_id, json_schema | grammar | regex, texts}; `-` is stdin' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand check" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand check" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand score" -l expected -d 'JSON lines with `expected`, matched by `task_id` or else by line number' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand score" -l min-f1 -d 'Exit 1 if the F1 over all fields is lower' -r
complete -c tenon -n "__fish_tenon_using_subcommand score" -l json -d 'Print one JSON object'
complete -c tenon -n "__fish_tenon_using_subcommand score" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand score" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand inspect" -l offline -d 'Use only local and cached models'
complete -c tenon -n "__fish_tenon_using_subcommand inspect" -l json -d 'Print one JSON object, with the chat template\'s source'
complete -c tenon -n "__fish_tenon_using_subcommand inspect" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand inspect" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand tokenize" -l offline -d 'Use only local and cached models'
complete -c tenon -n "__fish_tenon_using_subcommand tokenize" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand tokenize" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand detokenize" -l offline -d 'Use only local and cached models'
complete -c tenon -n "__fish_tenon_using_subcommand detokenize" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand detokenize" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand pull" -l offline -d 'Use only local and cached models'
complete -c tenon -n "__fish_tenon_using_subcommand pull" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand pull" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l backend -d 'Run on this path, or refuse' -r -f -a "cpu\t''
cuda\t''
wgpu\t''
metal\t''
candle\t''"
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l device -d 'Demand the GPU with this index, or with this in its name' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l threads -d 'CPU threads [default: the usable cores]' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -s p -l prompt-tokens -d 'Tokens to prefill' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -s n -l steps -d 'Decode steps' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l step-tokens -d 'Tokens in each decode step, as when a draft is checked' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -s d -l depth -d 'Tokens already in the cache' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -s r -l repetitions -d 'Timed runs, after one that warms up; the median counts' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l perplexity -d 'Measure perplexity on this text instead, as llama.cpp\'s tool does' -r -F
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l chunks -d 'Score at most this many chunks of 512 tokens' -r
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l offline -d 'Use only local and cached models'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l gpu -d 'Demand a GPU: exit 14 instead of falling back to the CPU'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l no-gpu -l cpu -d 'Never load a GPU driver'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l profile -d 'Print the time of each operation on stderr'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l ceilings -d 'Also measure this machine\'s memory bandwidth and peak arithmetic'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -l json -d 'Print one JSON object'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand bench" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand completions" -s q -l quiet -d 'Print nothing on stderr but errors'
complete -c tenon -n "__fish_tenon_using_subcommand completions" -s h -l help -d 'Print help'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "run" -d 'Generate, for one prompt or a batch'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "check" -d 'Compile a constraint with no model, and test texts against it'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "score" -d 'Measure how right the results of a batch are'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "inspect" -d 'Describe a model: architecture, sizes, weight types, end tokens, template'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "tokenize" -d 'Turn the text on stdin into a JSON array of token ids'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "detokenize" -d 'Turn the JSON array of token ids on stdin into text'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "pull" -d 'Download a model and print its local path'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "bench" -d 'Measure prefill and decode rates, or perplexity'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "completions" -d 'Print a shell\'s completion script'
complete -c tenon -n "__fish_tenon_using_subcommand help; and not __fish_seen_subcommand_from run check score inspect tokenize detokenize pull bench completions help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
