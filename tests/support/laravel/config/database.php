<?php

return [
    'default' => 'main',
    'migrations' => 'migrations',
    'connections' => [
        'main' => ['driver' => 'sqlite', 'url' => env('DATABASE_URL'), 'database' => base_path('database.sqlite')],
    ],
];
