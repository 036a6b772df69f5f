
using namespace System.Management.Automation
using namespace System.Management.Automation.Language

Register-ArgumentCompleter -Native -CommandName 'tenon' -ScriptBlock {
    param($wordToComplete, $commandAst, $cursorPosition)

    $commandElements = $commandAst.CommandElements
    $command = @(
        'tenon'
        for ($i = 1; $i -lt $commandElements.Count; $i++) {
            $element = $commandElements[$i]
            if ($element -isnot [StringConstantExpressionAst] -or
                $element.StringConstantType -ne [StringConstantType]::BareWord -or
                $element.Value.StartsWith('-') -or
                $element.Value -eq $wordToComplete) {
                break
        }
        $element.Value
    }) -join ';'

    $completions = @(switch ($command) {
        'tenon' {
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('-V', '-V ', [CompletionResultType]::ParameterName, 'Print version')
            [CompletionResult]::new('--version', '--version', [CompletionResultType]::ParameterName, 'Print version')
            [CompletionResult]::new('run', 'run', [CompletionResultType]::ParameterValue, 'Generate, for one prompt or a batch')
            [CompletionResult]::new('check', 'check', [CompletionResultType]::ParameterValue, 'Compile a constraint with no model, and test texts against it')
            [CompletionResult]::new('score', 'score', [CompletionResultType]::ParameterValue, 'Measure how right the results of a batch are')
            [CompletionResult]::new('inspect', 'inspect', [CompletionResultType]::ParameterValue, 'Describe a model: architecture, sizes, weight types, end tokens, template')
            [CompletionResult]::new('tokenize', 'tokenize', [CompletionResultType]::ParameterValue, 'Turn the text on stdin into a JSON array of token ids')
            [CompletionResult]::new('detokenize', 'detokenize', [CompletionResultType]::ParameterValue, 'Turn the JSON array of token ids on stdin into text')
            [CompletionResult]::new('pull', 'pull', [CompletionResultType]::ParameterValue, 'Download a model and print its local path')
            [CompletionResult]::new('bench', 'bench', [CompletionResultType]::ParameterValue, 'Measure prefill and decode rates, or perplexity')
            [CompletionResult]::new('completions', 'completions', [CompletionResultType]::ParameterValue, 'Print a shell''s completion script')
            [CompletionResult]::new('help', 'help', [CompletionResultType]::ParameterValue, 'Print this message or the help of the given subcommand(s)')
            break
        }
        'tenon;run' {
            [CompletionResult]::new('-p', '-p', [CompletionResultType]::ParameterName, 'The prompt, as a flag')
            [CompletionResult]::new('--prompt', '--prompt', [CompletionResultType]::ParameterName, 'The prompt, as a flag')
            [CompletionResult]::new('-i', '-i', [CompletionResultType]::ParameterName, 'Append this file to the prompt; `-` is stdin')
            [CompletionResult]::new('--input', '--input', [CompletionResultType]::ParameterName, 'Append this file to the prompt; `-` is stdin')
            [CompletionResult]::new('--system', '--system', [CompletionResultType]::ParameterName, 'The system turn')
            [CompletionResult]::new('--examples', '--examples', [CompletionResultType]::ParameterName, 'Show the model these JSON lines of {prompt, expected}; of many, those that help most')
            [CompletionResult]::new('--thinking', '--thinking', [CompletionResultType]::ParameterName, 'Think freely before answering; the thought goes to `reasoning`')
            [CompletionResult]::new('--thinking-budget', '--thinking-budget', [CompletionResultType]::ParameterName, 'The most tokens of thought')
            [CompletionResult]::new('--json-schema', '--json-schema', [CompletionResultType]::ParameterName, 'A JSON Schema, or an OpenAI envelope that holds one')
            [CompletionResult]::new('--grammar', '--grammar', [CompletionResultType]::ParameterName, 'A grammar in Lark or GBNF')
            [CompletionResult]::new('--regex', '--regex', [CompletionResultType]::ParameterName, 'A regular expression for the whole output')
            [CompletionResult]::new('--choice', '--choice', [CompletionResultType]::ParameterName, 'One allowed answer; repeats. A file holds one a line')
            [CompletionResult]::new('-n', '-n', [CompletionResultType]::ParameterName, 'The most tokens to generate [default: what the context leaves, at most 4096]')
            [CompletionResult]::new('--max-tokens', '--max-tokens', [CompletionResultType]::ParameterName, 'The most tokens to generate [default: what the context leaves, at most 4096]')
            [CompletionResult]::new('--context', '--context', [CompletionResultType]::ParameterName, 'Positions for prompt and reply together [default: the model''s own]')
            [CompletionResult]::new('--stop', '--stop', [CompletionResultType]::ParameterName, 'End the reply before this text; repeats')
            [CompletionResult]::new('--temperature', '--temperature', [CompletionResultType]::ParameterName, '0 is greedy')
            [CompletionResult]::new('--top-k', '--top-k', [CompletionResultType]::ParameterName, 'Sample among the K likeliest tokens; 0 is no filter [default: 40]')
            [CompletionResult]::new('--top-p', '--top-p', [CompletionResultType]::ParameterName, 'Sample among the likeliest tokens that hold this share of the probability')
            [CompletionResult]::new('--min-p', '--min-p', [CompletionResultType]::ParameterName, 'Drop tokens less likely than this share of the likeliest')
            [CompletionResult]::new('--seed', '--seed', [CompletionResultType]::ParameterName, 'The same seed gives the same reply [default: 299792458]')
            [CompletionResult]::new('--repeat-penalty', '--repeat-penalty', [CompletionResultType]::ParameterName, 'Above 1, makes recent tokens less likely')
            [CompletionResult]::new('--repeat-last-n', '--repeat-last-n', [CompletionResultType]::ParameterName, 'How many recent tokens the penalty applies to')
            [CompletionResult]::new('-f', '-f', [CompletionResultType]::ParameterName, 'Print the reply, or the JSON report')
            [CompletionResult]::new('--format', '--format', [CompletionResultType]::ParameterName, 'Print the reply, or the JSON report')
            [CompletionResult]::new('--logprobs', '--logprobs', [CompletionResultType]::ParameterName, 'Report the K likeliest tokens of each step')
            [CompletionResult]::new('--batch-jsonl', '--batch-jsonl', [CompletionResultType]::ParameterName, 'Answer each JSON line of this file; `-` is stdin')
            [CompletionResult]::new('--template', '--template', [CompletionResultType]::ParameterName, 'Make each prompt from its line''s fields, as in ''Review: {{ body }}''')
            [CompletionResult]::new('--keep', '--keep', [CompletionResultType]::ParameterName, 'Copy these fields of each line to its result''s `input`')
            [CompletionResult]::new('--output', '--output', [CompletionResultType]::ParameterName, 'Write the results to this file, which is locked, synced and never overwritten')
            [CompletionResult]::new('--shard', '--shard', [CompletionResultType]::ParameterName, 'Take every Nth line, starting at the Ith')
            [CompletionResult]::new('--limit', '--limit', [CompletionResultType]::ParameterName, 'Take only the first N lines')
            [CompletionResult]::new('--batch-size', '--batch-size', [CompletionResultType]::ParameterName, 'The most lines in progress at once [default: enough to fill the device]')
            [CompletionResult]::new('--backend', '--backend', [CompletionResultType]::ParameterName, 'Run on this path, or refuse')
            [CompletionResult]::new('--device', '--device', [CompletionResultType]::ParameterName, 'Demand the GPU with this index, or with this in its name')
            [CompletionResult]::new('--threads', '--threads', [CompletionResultType]::ParameterName, 'CPU threads [default: the usable cores]')
            [CompletionResult]::new('--trace-level', '--trace-level', [CompletionResultType]::ParameterName, 'How much to trace; implies --trace')
            [CompletionResult]::new('--trace-output', '--trace-output', [CompletionResultType]::ParameterName, 'Write the trace to this file as JSON; implies --trace')
            [CompletionResult]::new('--offline', '--offline', [CompletionResultType]::ParameterName, 'Use only local and cached models')
            [CompletionResult]::new('--chat', '--chat', [CompletionResultType]::ParameterName, 'Insist on the chat template, which is the default where the model has one')
            [CompletionResult]::new('--raw', '--raw', [CompletionResultType]::ParameterName, 'Use no chat template, and read control-token spellings as tokens')
            [CompletionResult]::new('--no-schema-prompt', '--no-schema-prompt', [CompletionResultType]::ParameterName, 'Do not describe the constraint to the model')
            [CompletionResult]::new('--truncate-input', '--truncate-input', [CompletionResultType]::ParameterName, 'Cut the end of the user''s text to fit the context, leaving room for -n')
            [CompletionResult]::new('--verbatim', '--verbatim', [CompletionResultType]::ParameterName, 'Take every free string, number and date from the user''s text, and report where it stands')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print the JSON report')
            [CompletionResult]::new('--stream', '--stream', [CompletionResultType]::ParameterName, 'Print a JSON line for each token as it is made, then the report')
            [CompletionResult]::new('--confidence', '--confidence', [CompletionResultType]::ParameterName, 'Report how sure the model is of each value')
            [CompletionResult]::new('--dry-run', '--dry-run', [CompletionResultType]::ParameterName, 'Print the plan or the refusal, without reading weights or probing a device')
            [CompletionResult]::new('-v', '-v', [CompletionResultType]::ParameterName, 'Also print the plan and the rendered prompt on stderr')
            [CompletionResult]::new('--verbose', '--verbose', [CompletionResultType]::ParameterName, 'Also print the plan and the rendered prompt on stderr')
            [CompletionResult]::new('--resume', '--resume', [CompletionResultType]::ParameterName, 'Keep the lines of --output that succeeded, and do the others')
            [CompletionResult]::new('--gpu', '--gpu', [CompletionResultType]::ParameterName, 'Demand a GPU: exit 14 instead of falling back to the CPU')
            [CompletionResult]::new('--no-gpu', '--no-gpu', [CompletionResultType]::ParameterName, 'Never load a GPU driver')
            [CompletionResult]::new('--cpu', '--cpu', [CompletionResultType]::ParameterName, 'Never load a GPU driver')
            [CompletionResult]::new('--trace', '--trace', [CompletionResultType]::ParameterName, 'Print measured times and the chosen tokens on stderr')
            [CompletionResult]::new('--trace-payload', '--trace-payload', [CompletionResultType]::ParameterName, 'The same as --trace-level payload')
            [CompletionResult]::new('--profile', '--profile', [CompletionResultType]::ParameterName, 'Print each operation''s measured time, GB/s and GMAC/s on stderr')
            [CompletionResult]::new('--benchmark', '--benchmark', [CompletionResultType]::ParameterName, 'Print the rate and latency in place of the reply')
            [CompletionResult]::new('--no-drafts', '--no-drafts', [CompletionResultType]::ParameterName, 'Verify no drafts; for timing, as results are the same')
            [CompletionResult]::new('--no-prefix-cache', '--no-prefix-cache', [CompletionResultType]::ParameterName, 'Share no prefixes; for timing, as results are the same')
            [CompletionResult]::new('--revalidate', '--revalidate', [CompletionResultType]::ParameterName, 'Repeat the GPU''s parity check even if a pass is remembered')
            [CompletionResult]::new('--skip-contract', '--skip-contract', [CompletionResultType]::ParameterName, 'Do not scan the tensors'' values when loading; tenon never does')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help (see more with ''--help'')')
            break
        }
        'tenon;check' {
            [CompletionResult]::new('--json-schema', '--json-schema', [CompletionResultType]::ParameterName, 'A JSON Schema, or an OpenAI envelope that holds one')
            [CompletionResult]::new('--grammar', '--grammar', [CompletionResultType]::ParameterName, 'A grammar in Lark or GBNF')
            [CompletionResult]::new('--regex', '--regex', [CompletionResultType]::ParameterName, 'A regular expression for the whole output')
            [CompletionResult]::new('--choice', '--choice', [CompletionResultType]::ParameterName, 'One allowed answer; repeats. A file holds one a line')
            [CompletionResult]::new('--batch-jsonl', '--batch-jsonl', [CompletionResultType]::ParameterName, 'Lines of {task_id, json_schema | grammar | regex, texts}; `-` is stdin')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;score' {
            [CompletionResult]::new('--expected', '--expected', [CompletionResultType]::ParameterName, 'JSON lines with `expected`, matched by `task_id` or else by line number')
            [CompletionResult]::new('--min-f1', '--min-f1', [CompletionResultType]::ParameterName, 'Exit 1 if the F1 over all fields is lower')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;inspect' {
            [CompletionResult]::new('--offline', '--offline', [CompletionResultType]::ParameterName, 'Use only local and cached models')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object, with the chat template''s source')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;tokenize' {
            [CompletionResult]::new('--offline', '--offline', [CompletionResultType]::ParameterName, 'Use only local and cached models')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;detokenize' {
            [CompletionResult]::new('--offline', '--offline', [CompletionResultType]::ParameterName, 'Use only local and cached models')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;pull' {
            [CompletionResult]::new('--offline', '--offline', [CompletionResultType]::ParameterName, 'Use only local and cached models')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;bench' {
            [CompletionResult]::new('--backend', '--backend', [CompletionResultType]::ParameterName, 'Run on this path, or refuse')
            [CompletionResult]::new('--device', '--device', [CompletionResultType]::ParameterName, 'Demand the GPU with this index, or with this in its name')
            [CompletionResult]::new('--threads', '--threads', [CompletionResultType]::ParameterName, 'CPU threads [default: the usable cores]')
            [CompletionResult]::new('-p', '-p', [CompletionResultType]::ParameterName, 'Tokens to prefill')
            [CompletionResult]::new('--prompt-tokens', '--prompt-tokens', [CompletionResultType]::ParameterName, 'Tokens to prefill')
            [CompletionResult]::new('-n', '-n', [CompletionResultType]::ParameterName, 'Decode steps')
            [CompletionResult]::new('--steps', '--steps', [CompletionResultType]::ParameterName, 'Decode steps')
            [CompletionResult]::new('--step-tokens', '--step-tokens', [CompletionResultType]::ParameterName, 'Tokens in each decode step, as when a draft is checked')
            [CompletionResult]::new('-d', '-d', [CompletionResultType]::ParameterName, 'Tokens already in the cache')
            [CompletionResult]::new('--depth', '--depth', [CompletionResultType]::ParameterName, 'Tokens already in the cache')
            [CompletionResult]::new('-r', '-r', [CompletionResultType]::ParameterName, 'Timed runs, after one that warms up; the median counts')
            [CompletionResult]::new('--repetitions', '--repetitions', [CompletionResultType]::ParameterName, 'Timed runs, after one that warms up; the median counts')
            [CompletionResult]::new('--perplexity', '--perplexity', [CompletionResultType]::ParameterName, 'Measure perplexity on this text instead, as llama.cpp''s tool does')
            [CompletionResult]::new('--chunks', '--chunks', [CompletionResultType]::ParameterName, 'Score at most this many chunks of 512 tokens')
            [CompletionResult]::new('--offline', '--offline', [CompletionResultType]::ParameterName, 'Use only local and cached models')
            [CompletionResult]::new('--gpu', '--gpu', [CompletionResultType]::ParameterName, 'Demand a GPU: exit 14 instead of falling back to the CPU')
            [CompletionResult]::new('--no-gpu', '--no-gpu', [CompletionResultType]::ParameterName, 'Never load a GPU driver')
            [CompletionResult]::new('--cpu', '--cpu', [CompletionResultType]::ParameterName, 'Never load a GPU driver')
            [CompletionResult]::new('--profile', '--profile', [CompletionResultType]::ParameterName, 'Print the time of each operation on stderr')
            [CompletionResult]::new('--ceilings', '--ceilings', [CompletionResultType]::ParameterName, 'Also measure this machine''s memory bandwidth and peak arithmetic')
            [CompletionResult]::new('--json', '--json', [CompletionResultType]::ParameterName, 'Print one JSON object')
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;completions' {
            [CompletionResult]::new('-q', '-q', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('--quiet', '--quiet', [CompletionResultType]::ParameterName, 'Print nothing on stderr but errors')
            [CompletionResult]::new('-h', '-h', [CompletionResultType]::ParameterName, 'Print help')
            [CompletionResult]::new('--help', '--help', [CompletionResultType]::ParameterName, 'Print help')
            break
        }
        'tenon;help' {
            [CompletionResult]::new('run', 'run', [CompletionResultType]::ParameterValue, 'Generate, for one prompt or a batch')
            [CompletionResult]::new('check', 'check', [CompletionResultType]::ParameterValue, 'Compile a constraint with no model, and test texts against it')
            [CompletionResult]::new('score', 'score', [CompletionResultType]::ParameterValue, 'Measure how right the results of a batch are')
            [CompletionResult]::new('inspect', 'inspect', [CompletionResultType]::ParameterValue, 'Describe a model: architecture, sizes, weight types, end tokens, template')
            [CompletionResult]::new('tokenize', 'tokenize', [CompletionResultType]::ParameterValue, 'Turn the text on stdin into a JSON array of token ids')
            [CompletionResult]::new('detokenize', 'detokenize', [CompletionResultType]::ParameterValue, 'Turn the JSON array of token ids on stdin into text')
            [CompletionResult]::new('pull', 'pull', [CompletionResultType]::ParameterValue, 'Download a model and print its local path')
            [CompletionResult]::new('bench', 'bench', [CompletionResultType]::ParameterValue, 'Measure prefill and decode rates, or perplexity')
            [CompletionResult]::new('completions', 'completions', [CompletionResultType]::ParameterValue, 'Print a shell''s completion script')
            [CompletionResult]::new('help', 'help', [CompletionResultType]::ParameterValue, 'Print this message or the help of the given subcommand(s)')
            break
        }
        'tenon;help;run' {
            break
        }
        'tenon;help;check' {
            break
        }
        'tenon;help;score' {
            break
        }
        'tenon;help;inspect' {
            break
        }
        'tenon;help;tokenize' {
            break
        }
        'tenon;help;detokenize' {
            break
        }
        'tenon;help;pull' {
            break
        }
        'tenon;help;bench' {
            break
        }
        'tenon;help;completions' {
            break
        }
        'tenon;help;help' {
            break
        }
    })

    $completions.Where{ $_.CompletionText -like "$wordToComplete*" } |
        Sort-Object -Property ListItemText
}
