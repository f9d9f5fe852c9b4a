<?php

return [
    'default' => env('QUEUE_CONNECTION', 'luajobs'),
    'connections' => [
        'database' => ['driver' => 'database', 'table' => 'jobs', 'queue' => 'default', 'retry_after' => 90],
        // The guide's piece goes here.
    ],
    'failed' => ['driver' => 'database-uuids', 'database' => 'main', 'table' => 'failed_jobs'],
    'batching' => ['database' => 'main', 'table' => 'job_batches'],
];
