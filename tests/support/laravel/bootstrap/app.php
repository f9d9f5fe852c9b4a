<?php

// The guide's piece goes here.

class Kernel extends Illuminate\Foundation\Console\Kernel
{
    protected function commands()
    {
        $this->command('run {code}', function ($code) {
            echo json_encode(eval("namespace App; use Bus, DB, Queue; $code"));
        });
    }
}

$app = new Illuminate\Foundation\Application(dirname(__DIR__));
$app->singleton(Illuminate\Contracts\Console\Kernel::class, Kernel::class);
$app->singleton(Illuminate\Contracts\Debug\ExceptionHandler::class, Illuminate\Foundation\Exceptions\Handler::class);
return $app;
